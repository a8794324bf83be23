# @package _global_
# For sounds: the encoder of a Hugging Face model, such as Whisper or wav2vec2.
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.speech_encoder
  name: ${default:} # a Hugging Face model, or a local folder
  pretrained: true
  layer: ${default:} # from 1; auto is Whisper's last, and two fifths of the way through wav2vec2
  silence: ${default:} # Whisper: the seconds that follow each sound; 30 is its library's padding
  max_seconds: ${default:} # the rest of a longer sound is not heard; auto is 30
  lora: null # a rank, such as 8: only LoRA adapters train
