"""Reading images and masks, and writing them."""
