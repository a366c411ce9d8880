"""What is done with faces once they are found: tracking, drawing, cropping and hiding."""
