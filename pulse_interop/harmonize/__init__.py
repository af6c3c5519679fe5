"""Raw records to canonical events: stays, variables, units, order and the audit."""
