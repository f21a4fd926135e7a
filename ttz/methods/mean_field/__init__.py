"""Naive mean field: the best independent distribution found, whose value is a proved lower bound on ln Z."""

from ttz.methods import Method
from ttz.methods.iterative import StartOptions
from ttz.methods.mean_field.tables import best_product, mean_field_beliefs

METHOD = Method("mean_field", StartOptions, lambda *call: best_product(*call)[0], marginals=mean_field_beliefs)
