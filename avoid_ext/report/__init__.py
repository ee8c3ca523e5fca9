"""What the commands show: CSV rows, tables in the terminal, and the HTML report."""
