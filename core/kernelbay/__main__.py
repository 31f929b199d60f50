from kernelbay.cli import main

main()
