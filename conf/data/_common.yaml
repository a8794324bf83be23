# Settings shared by all data sets. See docs/data.md and docs/images.md.
root: null
kind: image # of the items; a folder or a table finds its own
image_size: ${recipe.image_size} # the side of a square, or [height,width]
channels: auto # or rgb, all, or a list of band numbers counted from 0
range: auto # the intensity range of 16-bit and float images; or [black,white], or per_image
page: null # of multi-page TIFF and DICOM files, counted from 0
channel_axis: auto # of a series in an array: 0 for (channels, time), or 1
passage: null # cut long texts into passages of so many tokens; auto is the model's limit, as for a folder, and none reads only their starts
labels: auto # or none to ignore labels, or folders to require class folders
positives: null # neighbours, or none for views; null is views, but for texts neighbours
task: auto # what the labels are: classification, regression or multilabel
test_fraction: ${recipe.test_fraction} # held out if the data has no test or validation split
validation_fraction: ${recipe.validation_fraction} # of the training images, up to 5,000
split_seed: 0 # seeds the splits, which do not depend on `seed`
subset: null # a seeded part of the training split: a fraction such as 0.1, or a number of rows
leaks: mend # keep copies, groups and the future out of training, or refuse; keep takes the data as it is
cache: auto # where decoded files are kept; or memory, disk or none
cache_dir: null # null is the environment's CONTRASTIVE_CACHE, or else ~/.cache/contrastive
max_unreadable: 0.1 # stop if more than this fraction of the files is unreadable
workers: null # DataLoader workers; null uses them for uncached images, or a disk cache on a GPU
