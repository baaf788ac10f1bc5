"""The parts of training that every algorithm shares: loop, cache, recipes and augmentation."""
