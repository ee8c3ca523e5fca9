"""`joint`, the default score: several kinds of evidence, each judged against normal images."""
