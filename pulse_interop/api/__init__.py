"""The public calls. Each joins the layers below and imports them only when it runs."""
