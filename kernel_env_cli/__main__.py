from kernel_env_cli.main import app

app(prog_name="kernel-env")
