from detectd.cli import main

# The guard keeps the processes that multiprocessing spawns from running the command again.
if __name__ == "__main__":
    main(prog_name="detectd")
