"""A fitted model, its one pass over new images, and the answers that come of it."""
