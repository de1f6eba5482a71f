from capi_sync.cli.main import main

main()
