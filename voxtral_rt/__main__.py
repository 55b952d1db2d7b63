from voxtral_rt.cli import main

if __name__ == "__main__":
    main()
