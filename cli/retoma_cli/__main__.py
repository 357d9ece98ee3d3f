from retoma_cli.main import app

app(prog_name="retoma")
