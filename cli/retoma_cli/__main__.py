from retoma_cli.main import app

# The child processes of reception import this module again.
if __name__ == "__main__":
    app(prog_name="retoma")
