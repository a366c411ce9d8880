"""The hardware, in Amaranth. `core` is the detector, and `system` puts a camera, video and a serial port around it."""
