"""Opens any model in its real runtime, behind one call: uint8 images in, named arrays out."""
