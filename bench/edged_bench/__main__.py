from edged_bench.cli import main

if __name__ == "__main__":  # The race's spawned processes import this file again.
    main()
