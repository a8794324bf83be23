"""Tables of pairs: images and captions, questions and answers, users and items."""
