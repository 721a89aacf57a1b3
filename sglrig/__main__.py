from sglrig.cli import main

main()
