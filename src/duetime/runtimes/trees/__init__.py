"""XGBoost and LightGBM models, run from their own files by their own libraries."""
