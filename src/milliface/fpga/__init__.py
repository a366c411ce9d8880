"""The whole detector as gateware for a Lattice ECP5, with its compiler, its simulator and its board builds."""
