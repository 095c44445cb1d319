from reelpack.cli import main

main()
