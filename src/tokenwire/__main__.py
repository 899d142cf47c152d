from tokenwire.cli.main import main

main()
