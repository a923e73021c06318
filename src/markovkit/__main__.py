from markovkit.cli import main

main()
