from reelcap.cli import main

main()
