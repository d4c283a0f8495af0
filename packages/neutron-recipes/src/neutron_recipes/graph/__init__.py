"""The operator table, notes on nodes, and questions and edits for any graph."""
