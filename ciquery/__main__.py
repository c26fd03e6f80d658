from ciquery.cli import main

main(prog_name="ciquery")
