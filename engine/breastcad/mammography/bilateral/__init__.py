"""The features of a left–right pair of views (Tan 2017), and feature selection."""
