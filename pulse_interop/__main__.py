from pulse_interop.cli import main

main()
