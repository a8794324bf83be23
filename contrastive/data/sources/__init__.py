"""Where rows come from. Every source is a `Table`."""
