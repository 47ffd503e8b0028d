"""Stages with budgets, served under one name like a model."""
