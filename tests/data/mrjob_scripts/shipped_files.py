from pathlib import Path

from mrjob.job import MRJob


class ShippedFilesJob(MRJob):
    FILES = ["data/stop_words.txt", "data/stop_words.txt#alias.txt"]
    DIRS = ["data#data_directory"]

    def mapper_init(self):
        self.stop_word_lists = [
            Path(name).read_text().split()
            for name in ("stop_words.txt", "alias.txt", "data_directory/stop_words.txt", "archive/nested/words.txt")
        ]

    def archives(self):
        return ["words.zip#archive"]

    def mapper(self, _, line):
        yield line, [sum(word in stop_words for word in line.split()) for stop_words in self.stop_word_lists]


if __name__ == "__main__":
    ShippedFilesJob.run()
