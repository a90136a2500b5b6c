"""Training: data sets, augmentation, mining, losses and the loop."""
