"""Products of the transfer matrices in tensor-train form, rounded after each block. No bound rests on them."""
