from draftline.cli.main import main

main()
