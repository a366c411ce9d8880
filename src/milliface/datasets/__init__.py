"""Reading labelled photos, in the formats that data sets and labelling tools use, and labelling them with models."""
