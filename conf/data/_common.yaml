# What every data set has.
root: null
image_size: ${oc.select:recipe.image_size,auto} # or [height,width]
channels: auto # rgb, all, or a list of bands counted from 0
range: auto # [black,white] for images of more than 8 bits, or per_image
labels: auto # folders, or none
test_fraction: 0.2 # held out where there is no test or validation split
validation_fraction: 0.1
split_seed: 0
cache: auto # memory, disk or none
cache_dir: null
max_unreadable: 0.1
workers: null # loader processes; by default, only where files are decoded at each use
