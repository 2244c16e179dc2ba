from darkcl.cli.main import main

main()
