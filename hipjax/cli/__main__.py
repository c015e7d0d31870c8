from hipjax.cli import main

main()
