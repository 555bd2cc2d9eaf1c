"""`python -m crowdzoo`, which is how torchrun and accelerate start a run."""

if __name__ == "__main__":
    try:
        from importlib.metadata import entry_points

        main = entry_points(group="console_scripts")["crowdzoo"].load()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    main()
