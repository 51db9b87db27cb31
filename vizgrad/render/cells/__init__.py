"""Drawings for a terminal: lines of text whose spans have roles, which a theme turns into colour.

No role carries meaning alone, so the plain text of a drawing says all that it does.
"""
