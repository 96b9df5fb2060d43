"""The network, its evaluation, augmentation and Lightning modules."""
