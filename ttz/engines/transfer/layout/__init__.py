"""Where each table lies in the transfer matrices: the order of the blocks and of the modes. No bound rests on it."""
