def normalize_word(word):
    return word.lower()
