"""The one reader of tables: their formats, their columns, and what their cells mean."""
