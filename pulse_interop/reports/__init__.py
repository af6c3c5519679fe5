"""Pages and pictures. Nothing here decides what is wrong; it only draws."""
