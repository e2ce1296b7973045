"""What a converted layer is made of."""
