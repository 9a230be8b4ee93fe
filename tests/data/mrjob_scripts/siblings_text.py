def get_initials(line):
    return "".join(word[0] for word in line.split())
