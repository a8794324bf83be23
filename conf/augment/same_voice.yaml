# A part of each sound, at another speed and over noise, with its pitch and timbre as they are.
defaults: [audio, _self_]

steps: {warp: null, equalize: null}
