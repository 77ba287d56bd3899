from tileloom.client.cli import main

main()
