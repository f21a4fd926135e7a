"""Proposals for the certificates of ``proof/``, and the passes that feed them. No bound rests on a proposal."""
