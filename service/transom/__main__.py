from transom.cli.main import main

main()
