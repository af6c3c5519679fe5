"""The paper's studies (sections 2.2 to 2.6 and 5.1), on any dataset."""
